"""Which zones and CPUs of one machine a pod gets. `fit.fit` is the way in."""
