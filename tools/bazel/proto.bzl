"""Generates C++ from .proto files with the system's protoc."""

def _library(name, stem, srcs, flags, deps, then = ""):
    native.genrule(
        name = name + "_sources",
        srcs = srcs,
        outs = [stem + ".cc", stem + ".h"],
        cmd = "protoc -I. -I$(GENDIR) $$(echo $(location %s) | sed 's|^$(GENDIR)/||') %s=$(GENDIR)" % (srcs[0], flags) + then,
    )
    native.cc_library(name = name, srcs = [stem + ".cc"], hdrs = [stem + ".h"], deps = deps)

def message_library(name, src, imports = [], deps = []):
    """The messages of `src`. Links no protobuf runtime, since the ICD has a private one."""
    _library(name, src[:-len("proto")] + "pb", [src] + imports, "--cpp_out", deps)

def service_library(name, src, deps, raw = None):
    """The gRPC stubs of `src`. Links no gRPC, for the same reason.

    The stubs pass the message `raw` as a grpc::ByteBuffer, which saves copying it.
    """
    flags = "--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) --grpc_out"
    then = r" && sed -i 's/::clutch::wire::%s\b/::grpc::ByteBuffer/g' $(OUTS)" % raw if raw else ""
    _library(name, src[:-len("proto")] + "grpc.pb", [src], flags, deps, then)
