"""The search for settings: `experiment=tune`, for `dqn.train` and `tabular.train`."""
