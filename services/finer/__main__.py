from finer.cli.main import main

main()
