engine_sources += \
	engine/plan/arena.c \
	engine/plan/cache.c \
	engine/plan/chain.c engine/plan/chain.h \
	engine/plan/division.c engine/plan/division.h \
	engine/plan/frame.h \
	engine/plan/lanes.c \
	engine/plan/plan.c engine/plan/plan.h \
	engine/plan/prep.c \
	engine/plan/program.c engine/plan/program.h \
	engine/plan/residual.c \
	engine/plan/rows.c engine/plan/rows.h \
	engine/plan/step.c engine/plan/step.h \
	engine/plan/widen.c
