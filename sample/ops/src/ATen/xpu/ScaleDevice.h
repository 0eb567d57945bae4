#pragma once

constexpr float kDeviceOffset = 0.0f;
constexpr float kHostOffset = -1.0f;  // not used on the device
