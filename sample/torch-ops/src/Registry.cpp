// Registers the stand-in's operators for the XPU dispatch key.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_native.h>
#include <ATen/xpu/EmptyTensor.h>
#include <Kernels.h>
#include <c10/xpu/XPUStream.h>
#include <torch/library.h>

namespace stand_in {
namespace {

using at::IntArrayRef;
using at::Tensor;
using std::optional;

sycl::queue& queue_of(const Tensor& tensor) { return c10::xpu::getCurrentXPUStream(tensor.device().index()).queue(); }

void copy_bytes(const Tensor& on_gpu, void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) queue_of(on_gpu).memcpy(to, from, bytes).wait_and_throw();
}

Tensor empty(IntArrayRef size, optional<at::ScalarType> type, optional<at::Layout>, optional<at::Device> device,
             optional<bool>, optional<at::MemoryFormat> format) {
  return at::detail::empty_xpu(size, at::TensorOptions().dtype(type).device(device).memory_format(format));
}

Tensor empty_strided(IntArrayRef size, IntArrayRef stride, optional<at::ScalarType> type, optional<at::Layout>,
                     optional<at::Device> device, optional<bool>) {
  return at::detail::empty_strided_xpu(size, stride, at::TensorOptions().dtype(type).device(device));
}

const Tensor& resize(const Tensor& self, IntArrayRef size, optional<at::MemoryFormat> format) {
  if (self.sizes() == size && !format) return self;
  const c10::Storage& storage = self.storage();
  const std::size_t bytes = at::detail::computeStorageNbytesContiguous(size, self.itemsize(), self.storage_offset());
  if (bytes > storage.nbytes()) {
    at::DataPtr larger = storage.allocator()->allocate(bytes);
    copy_bytes(self, larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
  self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;
}

// The tensor's whole storage in host memory, with the same view of it. The host then deals with strides and types.
Tensor mirror_on_host(const Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  const auto elements = static_cast<int64_t>(storage.nbytes() / tensor.itemsize());
  Tensor flat = at::empty({elements}, tensor.options().device(at::kCPU));
  copy_bytes(tensor, flat.data_ptr(), storage.data(), flat.nbytes());
  return flat.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

Tensor& copy(Tensor& target, const Tensor& source, bool) {
  const Tensor values = source.is_xpu() ? mirror_on_host(source) : source;
  if (!target.is_xpu()) return target.copy_(values);
  Tensor mirror = mirror_on_host(target);
  mirror.copy_(values);
  copy_bytes(target, target.storage().mutable_data(), mirror.storage().data(), mirror.storage().nbytes());
  return target;
}

void require_floats(const Tensor& tensor) {
  TORCH_CHECK(tensor.scalar_type() == at::kFloat, "The stand-in for torch-xpu-ops has kernels only for float32.");
}

template <void (*kernel)(sycl::queue&, const float*, float*, std::size_t)>
Tensor elementwise(const Tensor& self) {
  require_floats(self);
  const Tensor input = self.contiguous();
  Tensor output = at::empty(self.sizes(), self.options());
  kernel(queue_of(self), input.const_data_ptr<float>(), output.mutable_data_ptr<float>(), output.numel());
  return output;
}

Tensor& fill_with(Tensor& self, const at::Scalar& value) {
  require_floats(self);
  Tensor output = self.is_contiguous() ? self : at::empty(self.sizes(), self.options());
  fill(queue_of(self), value.toFloat(), output.mutable_data_ptr<float>(), output.numel());
  return output.is_same(self) ? self : self.copy_(output);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, XPU, library) {
  library.impl("empty.memory_format", TORCH_FN(empty));
  library.impl("empty_strided", TORCH_FN(empty_strided));
  library.impl("resize_", TORCH_FN(resize));
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("copy_", TORCH_FN(copy));
  library.impl("fill_.Scalar", TORCH_FN(fill_with));
  library.impl("neg", TORCH_FN(elementwise<negate>));
  library.impl("relu", TORCH_FN(elementwise<relu>));
  library.impl("silu", TORCH_FN(elementwise<silu>));
}

}  // namespace stand_in
