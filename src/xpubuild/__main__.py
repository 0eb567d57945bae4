from xpubuild.cli.program import main

main()
