from tsallis_attention.training.standalone import main

main()
