typedef int libraryPropertyType;
