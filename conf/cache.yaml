defaults:
  - command
  - _self_

clear: null  # an entry's name, prepared (records and tokens), or all

hydra:
  help:
    header: |
      List or clear the feature cache. CARNET_CACHE moves it.

        carnet cache
        carnet cache clear=all
