description: on modular addition, does test accuracy rise long after training accuracy?
x: steps
score: train_accuracy,test_accuracy
lines:
  - >-
    task=modular_addition task.modulus=47 task.train_share=0.4
    model=gpt model.layers=1 model.width=48 model.mlp=192 model.dropout=0
    lr=0.003 batch_size=398 protocol.schedule=constant protocol.weight_decay=1 protocol.betas=[0.9,0.98]
    epochs=10,20,30,50,75,100,150,200,300,400,500,625,750,1000,1250,1500,1750,2000,2500 evaluate_every=100
    precision=32-true seeds=3
