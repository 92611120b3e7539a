media_sources += media/folder/hub_folder.c media/folder/hub_folder.h
