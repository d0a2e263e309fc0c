"""Local stand-ins for the repositories that Bazel would otherwise download."""

def _stand_in(repository):
    repository.file("WORKSPACE")
    repository.file("BUILD")
    for path, content in repository.attr.files.items():
        repository.file(path, content)

stand_in = repository_rule(_stand_in, attrs = {"files": attr.string_dict()})

def _native(*rules):
    return "".join(["def %s(**kw):\n    native.%s(**kw)\n" % (rule, rule) for rule in rules])

def builtin_stand_ins():
    """Declares what Bazel 4 and 7 load for a build of C++ alone."""
    stand_in(name = "rules_cc", files = {
        "cc/BUILD": "",
        "cc/defs.bzl": _native("cc_binary", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"),
    })
    stand_in(name = "rules_java", files = {
        "java/BUILD": "",
        "java/defs.bzl": _native("java_binary", "java_import", "java_library", "java_runtime", "java_toolchain"),
    })
    stand_in(name = "rules_python", files = {
        "python/BUILD": "",
        "python/defs.bzl": _native("py_binary", "py_library", "py_test"),
    })
    stand_in(name = "bazel_skylib", files = {"bzl_library.bzl": "def bzl_library(**kw):\n    pass\n"})
    stand_in(name = "remote_coverage_tools", files = {
        "BUILD": "filegroup(name = 'coverage_report_generator', visibility = ['//visibility:public'])\n" +
                 "filegroup(name = 'lcov_merger', visibility = ['//visibility:public'])\n",
    })
