command_sources = \
	server/commands/bench.c \
	server/commands/crew.c server/commands/crew.h \
	server/commands/dot.c server/commands/dot.h \
	server/commands/dump.c server/commands/dump.h \
	server/commands/example.c \
	server/commands/folder.c server/commands/folder.h \
	server/commands/input.c server/commands/input.h \
	server/commands/inspect.c \
	server/commands/profile.c server/commands/profile.h \
	server/commands/run.c \
	server/commands/sample.c server/commands/sample.h \
	server/commands/subject.c server/commands/subject.h \
	server/commands/terminal.c server/commands/terminal.h
