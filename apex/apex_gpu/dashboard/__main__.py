from apex_gpu.dashboard.command import main

if __name__ == "__main__":
    main()
