_target_: mingpt.mixers.attention.Attention
