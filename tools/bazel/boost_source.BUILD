# What Boost.Wave has outside its headers. Its templates are instantiated where they are used.
cc_library(
    name = "wave",
    srcs = [
        "filesystem/codecvt_error_category.cpp",
        "filesystem/directory.cpp",
        "filesystem/exception.cpp",
        "filesystem/operations.cpp",
        "filesystem/path.cpp",
        "filesystem/path_traits.cpp",
        "wave/cpplexer/re2clex/aq.cpp",
        "wave/cpplexer/re2clex/cpp_re.cpp",
        "wave/token_ids.cpp",
        "wave/wave_config_constant.cpp",
    ] + glob(["filesystem/*.hpp"]),
    copts = [
        "-O0",
        "-w",
    ],
    defines = [
        "BOOST_WAVE_SEPARATE_GRAMMAR_INSTANTIATION=0",
        "BOOST_WAVE_SEPARATE_LEXER_INSTANTIATION=0",
        "BOOST_WAVE_SUPPORT_THREADING=0",
    ],
    visibility = ["//visibility:public"],
)
