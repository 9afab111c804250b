# Checkpoints, early stopping and the tables are always there. Add a callback of your own with
# +callbacks.mine._target_=my_module.MyCallback
{}
