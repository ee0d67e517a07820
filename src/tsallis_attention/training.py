"""`python -m tsallis_attention.training` is the trainer alone: see docs/cluster.md."""

if __name__ == "__main__":
    from tsallis_attention.study.runs.standalone import main

    main()
