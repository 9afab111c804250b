# Arguments of Lightning's Trainer. Add others with a plus: +trainer.limit_train_batches=10
max_epochs: 10
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: auto  # bf16-mixed on a GPU or a processor that has it, and otherwise 32-true
gradient_clip_val: null  # the largest gradient norm
