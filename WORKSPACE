workspace(name = "clutch")

load("//tools/bazel:repositories.bzl", "builtin_stand_ins")

builtin_stand_ins()

# Unpacked from Debian's source package by tools/setup.
new_local_repository(
    name = "protobuf_source",
    build_file = "//tools/bazel:protobuf_source.BUILD",
    path = ".deps/protobuf",
)

new_local_repository(
    name = "boost_source",
    build_file = "//tools/bazel:boost_source.BUILD",
    path = ".deps/boost",
)

load("//tools/bazel:system.bzl", "system_libraries")

system_libraries(
    name = "system",
    packages = {
        "abseil": [
            "absl_flat_hash_map",
            "absl_statusor",
            "absl_str_format",
            "absl_time",
        ],
        "grpc": ["grpc++"],
        # Loading dozens of shared libraries would add milliseconds to each job.
        "grpc_private": ["grpc++"],
        "cli_private": ["grpc++", "protobuf", "ncursesw"],
        "daemon_private": ["-lgrpc++_reflection", "grpc++", "protobuf", "libdrm_amdgpu", "libdrm", "libzstd", "-lSQLiteCpp", "sqlite3"],
        "gtest": [
            "gmock",
            "gtest_main",
        ],
        "libdrm": ["libdrm_amdgpu", "libdrm"],
        "ncurses": ["ncursesw"],
        "opencl_loader": ["OpenCL"],
        "prometheus": ["prometheus-cpp-pull", "prometheus-cpp-core"],
        "protobuf": ["protobuf"],
        "re2": ["re2"],
        "seccomp": ["libseccomp"],
        "sqlite": ["-lSQLiteCpp", "sqlite3"],
        "systemd": ["libsystemd"],
        "toml": ["tomlplusplus"],
        "worker_private": ["absl_flat_hash_map", "absl_statusor", "absl_str_format", "absl_time", "protobuf", "re2", "zlib", "-lstdc++"],
        "xxhash": ["libxxhash"],
        "zstd": ["libzstd"],
    },
)
