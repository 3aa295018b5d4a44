_target_: flip.Flip
signed: true
