#!/bin/bash
# Runs Docker inside the sandbox.
exec dockerd --exec-opt native.cgroupdriver=cgroupfs >>/shared/dockerd.log 2>&1
