name: timm
weights: ???  # any timm model's name
pretrained: true
size: null  # pixels; null is the weights' own
resize: null  # the shorter side before a crop; null squashes the whole picture
grid: null  # pool the regions to grid x grid
stages: 1  # how many of the last feature maps each region joins
bfloat16: true  # extract in bf16 where the device has it, which is faster
