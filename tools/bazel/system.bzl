"""Libraries of the system, found with pkg-config."""

def _system_libraries(repository):
    rules = ["package(default_visibility = ['//visibility:public'])"]
    for name, packages in repository.attr.packages.items():
        plain = [package for package in packages if package.startswith("-l")]
        found = repository.execute(["pkg-config", "--libs-only-l"] + [package for package in packages if package not in plain])
        if found.return_code:
            fail("%sRun tools/setup to install what is missing." % found.stderr)
        libraries = [flag[2:] for flag in found.stdout.strip().split(" ") + plain if flag]
        flags = [
            "-l:lib%s.a" % library if name.endswith("_private") else "-l" + library
            for library in libraries
        ]
        linkopts = ",".join(["-Wl,--as-needed,--start-group"] + flags + ["--end-group"])
        rules.append("cc_library(name = %r, linkopts = [%r])" % (name, linkopts))
    repository.file("BUILD", "\n".join(rules))

system_libraries = repository_rule(
    _system_libraries,
    attrs = {
        "packages": attr.string_list_dict(doc = "Each target's pkg-config packages, or -l flags. One named *_private takes archives."),
    },
    local = True,
)
