defaults: [common, _self_]

name: karpathy
root: dataset  # dataset_coco.json, dataset_flickr30k.json or dataset_flickr8k.json, and the images
captions: null  # the JSON file, if it is elsewhere or root has several
images: null  # the image folder, if it is elsewhere; for COCO, the one above train2014/
