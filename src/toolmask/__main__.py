from toolmask.cli.main import main

main()
