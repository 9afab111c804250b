name: soft
attention_dim: ${attention_dim}
gate: true
