defaults:
  - command
  - _self_

clear: null  # an entry's name, or all

hydra:
  help:
    header: |
      List or clear the feature cache. CARNET_CACHE moves it.

        carnet cache
        carnet cache clear=all
