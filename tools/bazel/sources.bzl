"""Most compile time goes to library headers, so sanitizers' builds join a target's sources."""

def sources(name, files):
    """The `srcs` of the target `name`: `files`, or one unit that holds them all."""
    native.genrule(
        name = name + "_joined",
        srcs = [file for file in files if file.endswith(".cc")],
        outs = [name + "_joined.cc"],
        cmd = """for file in $(SRCS); do echo "#line 1 \\"$$file\\""; cat $$file; done >$@""",
    )
    return select({
        "//tools/bazel:joined": [name + "_joined.cc"] + [file for file in files if file.endswith(".h")],
        "//conditions:default": files,
    })
