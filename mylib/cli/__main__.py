from mylib.cli import main

main()
