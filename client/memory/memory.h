// Buffers, sub-buffers, images, pipes and shared virtual memory.
#pragma once

#include <optional>

#include "client/memory/backing.h"
#include "client/memory/box.h"
#include "proto/transport/digest.h"

namespace clutch::client {

struct ImageShape {
  cl_image_format format = {};
  // As the application gave it, with its pitches filled in.
  cl_image_desc description = {};
  size_t pixel_bytes = 0;
  // In pixels, with an array's index as the last dimension.
  Sizes extent = {};
  // Of its copy in host memory, along `extent`.
  Pitches pitches;
};

class Memory : public FindableObject<Memory, _cl_mem, CL_INVALID_MEM_OBJECT>, public ContextMember {
 public:
  struct Map {
    Sizes origin;
    Sizes extent;
    bool writes;
    // Over a stream: of what the device holds of each chunk, where that is known.
    std::shared_ptr<std::vector<std::optional<Digest>>> digests;
    // Set if the map has failed. Its bytes are then not the object's, and must not go back.
    std::shared_ptr<bool> failed = std::make_shared<bool>();
  };

  // The arguments are checked already. Unless it then has them in place, an object still needs the
  // contents of `host`.
  static std::shared_ptr<Memory> CreateBuffer(Context& context, cl_mem_flags flags, size_t size,
                                              void* host) MAY_UNLOCK;
  static std::shared_ptr<Memory> CreateSubBuffer(Memory& parent, cl_mem_flags flags,
                                                 cl_buffer_region range);
  // A buffer over a part of shared virtual memory.
  static std::shared_ptr<Memory> CreateOverSvm(Memory& svm, cl_mem_flags flags, char* address,
                                               size_t size) MAY_UNLOCK;
  static std::shared_ptr<Memory> CreateImage(Context& context, cl_mem_flags flags,
                                             const ImageShape& shape, void* host) MAY_UNLOCK;

  Memory(Context& context, cl_mem_object_type type, cl_mem_flags flags, size_t size);
  ~Memory();

  bool is_buffer() const { return type == CL_MEM_OBJECT_BUFFER; }
  size_t pixel_bytes() const { return image ? image->pixel_bytes : 1; }
  // The device's own bytes, if this process has them.
  char* in_place() const;
  // Comes before a map of that many bytes.
  void PrepareMap(size_t bytes) MAY_UNLOCK;
  // Where the object's first byte is when mapped.
  char* MapBase();
  // The same byte in the shared twin, if the root's pages are adopted.
  char* TwinBase() const { return root().backing->adoption()->twin() + offset_in_root(); }
  // What holds the bytes of a sub-buffer, or the object itself.
  const Memory& root() const { return parent ? parent->root() : *this; }
  size_t offset_in_root() const { return parent ? parent->offset_in_root() + offset : 0; }

  const cl_mem_object_type type;
  const cl_mem_flags flags;
  const size_t size;
  // The application's memory, with USE_HOST_PTR; the address of shared virtual memory.
  char* host = nullptr;
  // Of a sub-buffer, an image of a buffer, or a buffer over shared virtual memory.
  std::shared_ptr<Memory> parent;
  size_t offset = 0;
  // It is a sub-buffer or an image of a buffer, or has had one.
  bool has_relatives = false;
  // A root's says where the bytes live.
  std::unique_ptr<Backing> backing;
  bool is_svm = false;
  std::optional<ImageShape> image;
  cl_uint packet_size = 0;
  cl_uint max_packets = 0;
  std::vector<cl_mem_properties> properties;
  // Why it never got its contents, if creating it had returned by then.
  cl_int creation_error = CL_SUCCESS;
  std::multimap<void*, Map> maps;
  std::vector<std::function<void()>> destructor_callbacks;

 private:
  // The bytes of the application's memory that the object stands for.
  std::span<char> HostBytes() const;
  // `create` makes the object on the block, and says whether the driver took that.
  bool PlaceOn(std::unique_ptr<BlockBacking> shared, absl::FunctionRef<bool(const Block&)> create);
  wire::CreateBuffer& DescribeBuffer(wire::Call& call);
  // For an object with bytes of its own: whether creating it should wait for the worker.
  bool NeedsVerdict();
  bool TryCreate(const wire::Call& call) MAY_UNLOCK;
  void Create(const wire::Call& call, bool waits) MAY_UNLOCK;

  bool counted_ = false;
};

void DescribeTriple(const Sizes& sizes, wire::Triple& triple);
void DescribeCorner(const Memory& memory, const Corner& corner, wire::Corner& described);

}  // namespace clutch::client
