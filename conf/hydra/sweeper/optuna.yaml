# Another name for the search.
defaults:
  - search
