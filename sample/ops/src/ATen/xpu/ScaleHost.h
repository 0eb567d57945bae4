#pragma once

constexpr float kHostOffset = 0.0f;
constexpr float kDeviceOffset = -1.0f;  // not used on the host
