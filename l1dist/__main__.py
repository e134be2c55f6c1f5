from l1dist.cli import main

if __name__ == "__main__":
    main()
