from retape.cli import main

main()
