from sheaflens.cli import main

main()
