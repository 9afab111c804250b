diversity:  # of an image's several captions: needs search.n_best
  name: diversity
