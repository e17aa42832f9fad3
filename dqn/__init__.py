"""Deep Q-learning: `dqn.fit` trains, and `dqn.load` opens a trained policy."""
