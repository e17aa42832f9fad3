# python -m dqn.report. The settings and their defaults are in dqn/report/config.py.
defaults:
  - report_schema
  - common
  - _self_
  - override /hydra/hydra_logging: none  # It would print the chatter of every library.

hydra:
  run:
    dir: .
  help:
    template: |
      Compare the runs under a folder: report.html, and tables and figures for a paper.

        python -m dqn.report runs=runs/study                     writes into runs/study
        python -m dqn.report runs=runs/study out=paper baseline=double
        python -m dqn.report runs=runs/study reference=human.csv  normalise by env,low,high
        python -m dqn.report runs=runs/tables score=regret curve=exact/regret
        python -m dqn.report runs=runs/study score=online_return  or auc
        python -m dqn.report runs=runs/study score=steps_to_threshold threshold=475
        python -m dqn.report 'runs=[before,after]' 'by=[folder]'  same settings, changed code

      == Settings (change one with key=value; docs/report.md explains each) ==
      $CONFIG
