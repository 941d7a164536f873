from nighttrain.cli import main

main()
