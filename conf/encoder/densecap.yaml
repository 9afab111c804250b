name: densecap
root: ???  # the folder of im2p_SPLIT_output.h5 and imgs_SPLIT_path.txt
