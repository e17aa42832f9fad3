# python -m tabular.figures
defaults:
  - common
  - _self_

figure: all
out: runs/figures

hydra:
  run:
    dir: ${out}
  help:
    template: |
      Draw the figures of docs/from-mc-to-dqn.md.

        python -m tabular.figures                      all nine, into runs/figures/
        python -m tabular.figures figure=cliff out=.   one, into this folder

      figure= takes bias_variance, batch, aliasing, step_sizes, exploration, cliff, blackjack,
      maximization_bias or baird.
