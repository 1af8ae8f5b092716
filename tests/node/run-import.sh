#!/bin/bash
# Imports /image.tar into the store of containerd, inside the sandbox, and then makes /shared/imported.
set -eu
containerd >/shared/import.log 2>&1 &
until ctr --namespace k8s.io images import /image.tar >/dev/null 2>&1; do sleep 0.2; done
kill $!
wait
touch /shared/imported
exec sleep infinity
