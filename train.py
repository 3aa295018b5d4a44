from experiments.commands import train_main

if __name__ == "__main__":
    raise SystemExit(train_main())
