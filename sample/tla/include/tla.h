// Stands for SYCL-TLA, a library of headers that torch-xpu-ops clones while it configures.
#pragma once

namespace tla {
inline float halved(float value) { return value / 2; }
}  // namespace tla
