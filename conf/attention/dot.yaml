name: dot
attention_dim: ${attention_dim}
heads: 8
