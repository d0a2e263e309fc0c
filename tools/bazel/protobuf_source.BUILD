# Debian's protobuf archive is not position-independent, so the ICD compiles a private runtime.
SOURCES = ["google/protobuf/%s.cc" % name for name in """
    any_lite arena arenastring arenaz_sampler extension_set generated_enum_util
    generated_message_tctable_lite generated_message_util implicit_weak_message
    inlined_string_field map message_lite parse_context repeated_field repeated_ptr_field
    wire_format_lite io/coded_stream io/io_win32 io/strtod io/zero_copy_stream
    io/zero_copy_stream_impl io/zero_copy_stream_impl_lite stubs/bytestream stubs/common
    stubs/int128 stubs/status stubs/statusor stubs/stringpiece stubs/stringprintf
    stubs/structurally_valid stubs/strutil stubs/time
""".replace("\n", " ").split(" ") if name]

# As one unit, it compiles in a third of the time. Some sources leave protobuf's macros defined.
genrule(
    name = "joined",
    outs = ["joined.cc"],
    cmd = r"""printf '#include "%s"\n#ifdef PROTOBUF_NAMESPACE\n#include "google/protobuf/port_undef.inc"\n#endif\n' """ +
          " ".join(SOURCES) + " >$@",
)

cc_library(name = "parts", textual_hdrs = SOURCES + glob(["**/*.h", "**/*.inc"]))

cc_library(
    name = "lite",
    srcs = ["joined.cc"],
    copts = [
        "-Iexternal/protobuf_source",
        "-w",
    ],
    visibility = ["//visibility:public"],
    deps = [":parts"],
)
