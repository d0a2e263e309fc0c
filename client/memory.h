// Buffers, sub-buffers, images, pipes and shared virtual memory, and where their bytes live.
#pragma once

#include <optional>

#include "client/adoption.h"
#include "client/mirror.h"
#include "client/queue.h"
#include "proto/digest.h"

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

class Memory : public Object<Memory, _cl_mem, CL_INVALID_MEM_OBJECT>, public ContextMember {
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

  // The arguments are checked already. These may let go of the lock.
  static std::shared_ptr<Memory> CreateBuffer(Context& context, cl_mem_flags flags, size_t size,
                                              void* host);
  static std::shared_ptr<Memory> CreateSubBuffer(Memory& parent, cl_mem_flags flags,
                                                 cl_buffer_region range);
  static std::shared_ptr<Memory> CreateImage(Context& context, cl_mem_flags flags,
                                             const ImageShape& shape, void* host);
  static std::shared_ptr<Memory> CreateSvm(Context& context, cl_svm_mem_flags flags, size_t size);

  // For a handle that may be any bytes at all, such as a kernel argument. Null if it is none.
  static Memory* Find(cl_mem handle);

  Memory(Context& context, cl_mem_object_type type, cl_mem_flags flags, size_t size);
  ~Memory();

  bool is_buffer() const { return type == CL_MEM_OBJECT_BUFFER; }
  size_t pixel_bytes() const { return image ? image->pixel_bytes : 1; }
  // The device's own bytes, if this process has them.
  char* in_place() const;
  // For a root: whether the device works on bytes that this process has.
  bool shares_bytes() const { return in_place_; }
  // For a root that is the application's memory, in place: what keeps the two equal, and whether
  // an earlier object stands for some of the same memory.
  Mirror* mirror() const { return mirror_.get(); }
  bool aliased() const { return aliased_; }
  // Where the object's first byte is when mapped.
  char* MapBase();
  // The adoption that holds MapBase(), if any, and the same byte in its shared twin.
  const Adoption* adoption() const { return parent ? parent->adoption() : adoption_.get(); }
  char* TwinBase() const { return parent ? parent->TwinBase() + offset : adoption_->twin(); }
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
  // With `in_place`, the device is to work on it.
  HostPages ChooseStorage(bool in_place);
  // Gives the device shared bytes that start as `contents`, if `create` makes the object on them.
  bool PlaceOnStorage(const void* contents, absl::FunctionRef<bool()> create);
  bool CreateOnStorage();
  void CreateInDriver();
  void Upload(const void* bytes);

  // Shared pages: the device's bytes if `in_place_`, else a pinned copy for maps.
  Block storage_;
  bool in_place_ = false;
  std::unique_ptr<Adoption> adoption_;
  std::unique_ptr<Mirror> mirror_;
  bool aliased_ = false;
  // Private pages for maps, or the addresses of shared virtual memory.
  Mapping shadow_;
  std::optional<Exposure> exposure_;
};

class Sampler : public Object<Sampler, _cl_sampler, CL_INVALID_SAMPLER>, public ContextMember {
 public:
  // As Memory::Find().
  static Sampler* Find(cl_sampler handle);

  Sampler(Context& context, cl_bool normalized, cl_addressing_mode addressing,
          cl_filter_mode filter);
  ~Sampler();

  const cl_bool normalized;
  const cl_addressing_mode addressing;
  const cl_filter_mode filter;
  std::vector<cl_sampler_properties> properties;
};

void DescribeTriple(const Sizes& sizes, wire::Triple& triple);
void DescribeCorner(const Memory& memory, const Corner& corner, wire::Corner& described);

}  // namespace clutch::client
