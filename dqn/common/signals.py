"""The signals that ask a run to save and stop."""

import signal

# A closed terminal sends SIGHUP. Slurm sends SIGUSR2, through submitit, shortly before it pre-empts
# a job or times it out. Only Windows has SIGBREAK, and it has neither of those.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2", "SIGBREAK")
STOP_SIGNALS = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))
