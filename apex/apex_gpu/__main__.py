from apex_gpu.cli import main

if __name__ == "__main__":
    main()
