from sb3_maxent.cli import main

if __name__ == "__main__":
    main()
