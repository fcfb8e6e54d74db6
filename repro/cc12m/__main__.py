from cc12m.cli import main

main()
