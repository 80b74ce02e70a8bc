#pragma once
#include "Arduino.h"

inline struct {
    int begin() { return 1; }
    int readAcceleration(float &x, float &y, float &z) { return sense(&x, 4) && sense(&y, 4) && sense(&z, 4); }
    int readGyroscope(float &x, float &y, float &z) { return readAcceleration(x, y, z); }
    int readMagneticField(float &x, float &y, float &z) { return readAcceleration(x, y, z); }
} IMU;
