defaults: [common, _self_]

name: flickr30k
root: dataset  # results.csv and images/, Kaggle's folders, or the .token file and its images
