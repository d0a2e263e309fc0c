"""A room is a folder that is one library. docs/architecture.md says what each holds."""

# Each room may use those after it in a list that has both.
_PROTO = ["proto/dial", "proto/transport", "proto", "proto/base"]
_BACKEND = ["gpu-backend/amd", "gpu-backend", "gpu-backend/opencl"]

def _under(folder, rooms):
    return [folder] + [folder + "/" + room for room in rooms]

_DAEMON = _under("daemon", ["kubernetes", "rpc", "policy", "jobs", "devices", "launch", "auth", "records", "config"])

_ORDERS = [
    _under("client", ["api", "program", "program/includes", "transfer", "schedule", "memory", "platform", "session", "process"]) + _PROTO,
    ["client/link"] + _PROTO,
    _DAEMON + ["daemon/worker/abi"] + _BACKEND + _PROTO,
    _under("daemon/worker", ["session", "execution", "build", "objects", "sandbox", "abi"]) + _BACKEND + _PROTO,
    _under("cli", ["commands", "format"]) + _PROTO,
]

def rooms_above():
    """The visibility of this room's targets."""
    here = native.package_name()
    above = {room: None for order in _ORDERS if here in order for room in order[:order.index(here)]}
    return ["//%s:__pkg__" % room for room in above] + ["//tests:__subpackages__"]

def joined(rule, name, srcs, deps = [], **attributes):
    """Declares a C++ target whose sources are one unit: most compile time goes to library headers.

    tools/lint reads the same units.
    """
    native.genrule(
        name = name + "_joined",
        outs = [name + "_joined.cc"],
        cmd = "printf '#include \"%s/%%s\"  // NOLINT(bugprone-suspicious-include)\\n' %s >$@" % (
            native.package_name(),
            " ".join([file for file in srcs if file.endswith(".cc")]),
        ),
    )
    native.cc_library(name = name + "_parts", textual_hdrs = srcs, visibility = ["//visibility:private"])
    rule(name = name, srcs = [name + "_joined.cc"], deps = deps + [name + "_parts"], **attributes)

def joined_library(name, **attributes):
    joined(native.cc_library, name, **attributes)

def joined_binary(name, **attributes):
    joined(native.cc_binary, name, **attributes)

def joined_test(name, **attributes):
    joined(native.cc_test, name, **attributes)

def room(name, apart = [], test_deps = [], test_tags = [], **attributes):
    """The folder's library, less the files `apart`, and a test of its *_test.cc files."""
    tests = native.glob(["*_test.cc"])
    joined_library(
        name,
        srcs = native.glob(["*.cc"], exclude = tests + apart),
        hdrs = native.glob(["*.h"], exclude = apart),
        visibility = rooms_above(),
        **attributes
    )
    if tests:
        if native.package_name() in _DAEMON:
            test_tags = test_tags + ["daemon"]
        joined_test(name + "_test", srcs = tests, copts = ["-O1"], tags = test_tags, deps = [name, "@system//:gtest"] + test_deps)
